"""The config, the model card and the messages, as typed structs."""
