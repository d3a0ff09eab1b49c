"""What SCADA gets, and how."""
