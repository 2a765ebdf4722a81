"""What servers and dashboards share: a live view of the log, authentication, and the routing of commands."""
