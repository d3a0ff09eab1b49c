"""Kills, freezes and restarts each party around a real agent, then checks every stored event."""
