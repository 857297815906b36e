"""The node: its protocol, server, client, HTTP routes and configuration."""
