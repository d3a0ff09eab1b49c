"""Tags from an OPC UA server. Tocsin reads and subscribes; it never writes."""
