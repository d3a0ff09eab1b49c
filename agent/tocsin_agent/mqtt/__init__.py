"""The MQTT connection that sources and the SCADA link share."""
