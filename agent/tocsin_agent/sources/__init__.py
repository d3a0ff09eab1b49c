"""Where tags come from. Each protocol is imported only when a config uses it."""

from tocsin_agent.sources.contract import Outlet, Source
from tocsin_schemas import connections


def open_source(name: str, config: connections.Source, outlet: Outlet) -> Source:
    """Check a source's config and make it, without connecting."""
    if config.is_opcua:
        from tocsin_agent.sources.opcua.source import OpcUaSource

        return OpcUaSource(name, config, outlet)
    from tocsin_agent.sources.mqtt.source import MqttSource

    return MqttSource(name, config, outlet)
