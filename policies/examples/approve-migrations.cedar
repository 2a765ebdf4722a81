// The agent waits at the call until somebody runs `bernstein approve TASK` or `bernstein reject TASK`.

@id("approve-migrations")
@reason("a person must approve each command that migrates a database")
forbid (principal, action == Action::"use_tool", resource)
when { context.command like "*alembic upgrade*" || context.command like "*manage.py migrate*" }
unless { context.approved };
