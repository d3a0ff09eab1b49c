// An edge node that a test drives: node peer.js URL
// Each line in is [method, ...arguments] for sparkplug-client. Each line out is something it heard.
const readline = require("node:readline");
const codec = require("sparkplug-payload").get("spBv1.0");

const client = require("sparkplug-client").newClient({
  serverUrl: process.argv[2],
  username: "",
  password: "",
  groupId: "Plant",
  edgeNode: "plc",
  clientId: "peer",
});

function say(kind, payload = {}) {
  const plain = (_, value) => (value && value.toNumber ? value.toNumber() : value);
  console.log(JSON.stringify({ kind, ...payload }, plain));
}

client.on("birth", () => client.subscribeTopic("spBv1.0/Tocsin/#", { qos: 0 }, () => say("ready")));
client.on("ncmd", (payload) => say("command", payload));
client.on("message", (topic, payload) => say(topic.split("/")[2], payload));

readline
  .createInterface({ input: process.stdin })
  .on("line", (line) => {
    const [method, ...parts] = JSON.parse(line);
    if (method === "publish") client.client.publish(parts[0], Buffer.from(codec.encodePayload(parts[1])));
    else client[method](...parts);
  })
  .on("close", () => process.exit());
