// A secured node-opcua server on loopback:  node server.js FOLDER PORT
// It trusts only the clients and users that it is told to, keeps them in FOLDER, prints its
// certificate's path when it is ready, and then obeys lines of JSON on its standard input.
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");
const ua = require("node-opcua");

const [folder, port] = process.argv.slice(2);
const store = (name) =>
  new ua.OPCUACertificateManager({
    rootFolder: path.join(folder, name),
    automaticallyAcceptUnknownCertificate: false,
  });

async function main() {
  const stores = { client: store("clients"), user: store("users") };
  const server = new ua.OPCUAServer({
    port: Number(port),
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    serverCertificateManager: stores.client,
    userCertificateManager: stores.user,
    securityModes: [ua.MessageSecurityMode.Sign, ua.MessageSecurityMode.SignAndEncrypt],
    securityPolicies: ["Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss"].map(
      (name) => ua.SecurityPolicy[name],
    ),
    allowAnonymous: false,
    userManager: { isValidUser: (name, password) => name === "tocsin" && password === "sésame" },
    serverCapabilities: {
      maxSessions: 1,
      minSupportedSampleRate: 0,
      operationLimits: { maxMonitoredItemsPerCall: 10, maxNodesPerRead: 10, maxNodesPerBrowse: 10 },
    },
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const plant = space.registerNamespace("urn:plant");
  const mill = plant.addObject({ organizedBy: space.rootFolder.objects, browseName: "Mill" });
  const node = (tag) => plant.findNode(`s=Mill.${tag}`);

  const commands = {
    add({ tag, type, fastest }) {
      plant.addVariable({
        componentOf: mill,
        nodeId: `s=Mill.${tag}`,
        browseName: tag,
        dataType: type,
        minimumSamplingInterval: fastest,
      });
    },
    write({ tag, samples, status }) {
      const dataType = node(tag).getBasicDataType();
      for (const [time, value] of samples) {
        const variant = { dataType, arrayType: ua.VariantArrayType.Scalar, value };
        node(tag).setValueFromSource(variant, ua.StatusCodes[status], new Date(time));
      }
    },
    remove: ({ tag }) => space.deleteNode(node(tag)),
    sampling: () =>
      Object.values(server.engine._sessions)
        .flatMap((session) => session.publishEngine.subscriptions)
        .flatMap((subscription) => [...subscription.monitoredItems.values()])
        .map((item) => [item.node.browseName.name, item.samplingInterval]),
    trust: ({ file, as }) => stores[as].trustCertificate(fs.readFileSync(file)),
  };

  await server.start();
  const answer = (value) => console.log(`answer ${JSON.stringify(value ?? null)}`);
  answer(server.certificateFile);
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { command, ...options } = JSON.parse(line);
    answer(await commands[command](options));
  }
  process.exit();
}

main();
