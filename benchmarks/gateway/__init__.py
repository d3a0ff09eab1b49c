"""The agent and its peers side by side, on Mosquitto and a real OPC UA server."""
