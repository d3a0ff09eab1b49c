"""Tags from a broker, in the formats that gateways send."""
