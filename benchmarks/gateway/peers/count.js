// Counts what Node-RED has parsed, at less cost than a function node's sandbox would add.
module.exports = (RED) => {
  RED.nodes.registerType("count", function (config) {
    RED.nodes.createNode(this, config);
    let count = 0;
    this.on("input", ({ payload }) => {
      if (payload.time) count += Object.keys(payload).length - 1;
    });
    setInterval(() => console.log(count), 500);
  });
};
