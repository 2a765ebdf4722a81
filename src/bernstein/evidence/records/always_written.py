"""The fields with a default that release 0.1.0 always wrote, by class name. Never add to this table.

These fields are still written, so that the digest of a task graph stays the same and every earlier verifier can read
new evidence. Any other field is left out while it has its default: see `base.FrozenModel`.

Renaming one of these classes changes the stored bytes unless its key here is renamed too.
"""

ALWAYS_WRITTEN = {
    "ActiveChange": "lot",
    "AddTasks": "tasks skipped last",
    "AgentExited": "exit_code cause detail output answer reported_model reported_micro_usd refusal retry_at",
    "Amend": "role priority model",
    "Answered": "detail plan_file plan_sha256",
    "CallModel": "provider_tools reserved_micro_usd",
    "ChatCommand": "task",
    "Check": "text",
    "Checked": "exit_code output lock_sha256 needs stale_locks same_as",
    "Choice": "cli model",
    "Collected": "files paths ignored detail patch_sha256 credentials",
    "Confinement": "image image_name",
    "Connect": "route address proxy upstream",
    "ContactService": "proxy",
    "ContextOptions": "retrieval_bytes exclude skills plan_cache",
    "Decided": "errors approvable",
    "Disconnected": "sent received",
    "Done": "worked",
    "Draining": "by",
    "EditBacklog": "by",
    "Endpoint": "proxy pays account",
    "Evolve": "id proposal figures regression by reason mark",
    "Fallback": "chain strike_limit on_timeout on_rate_limit",
    "FileRead": "name",
    "Findings": "state_files check_files changed_checks edited_tests unowned_files",
    "Hook": "timeout_s host",
    "HookFinished": "exit_code reason output",
    "Impact": "lines binary_files deleted_files blast_radius touches touches_only",
    "Limits": "cpus processes memory_bytes process_memory_bytes file_bytes temporary_bytes output_bytes",
    "LogCreated": "original earlier",
    "Login": "folder_variable variables args home_files",
    "Manifest": (
        "command model_args prompt_args provider env home_files reader litter set_aside models needs_model "
        "side_models login own_key server mcp base check requires library driver about install version_args note "
        "unavailable successor"
    ),
    "Mcp": "args env",
    "McpServer": "host variables",
    "McpSettings": "command env url host headers sse",
    "Merged": "findings impact",
    "ModelCalled": "usage cost_micro_usd complete estimate_micro_usd retry_at",
    "Outbound": "set_up",
    "OwnKey": "settings",
    "Placed": "card",
    "PlanSource": "cached_from",
    "PostedTask": "parent earlier max_retries deadline",
    "Prepared": "sources",
    "Price": "cache_read cache_write",
    "Progress": "percent",
    "Quota": "processes memory_mb file_mb cpus",
    "RecordedEnvironment": (
        "limits allow_network allow_index endpoints logins mounts budget trusted private trifecta_exception attended"
    ),
    "Reroute": "target sized",
    "ReviewChange": "reason signature via",
    "Route": "reason",
    "RunCheck": "task attempt tree",
    "RunHook": "tree",
    "RunSpec": (
        "gates agents agent_settings mcp_servers mcp_settings notifies hooks hook_files choice role_choices "
        "max_agents max_checks max_retries task_timeout_s check_timeout_s budget task_budget prices constraints "
        "context_files shared_dirs copy_files setup_command setup_timeout_s quota side_models pause_on_rate_limit "
        "fallback breaker land approval promote pull_request fixes backlog only_ticket api tuning adviser plan_only "
        "team role_prompts context plan files_read origins read_only"
    ),
    "SaveOperatorConfig": "image",
    "Server": (
        "url url_variables key_variable model_variable certificate_variable certificate_key_variable authority_variable"
    ),
    "SetUp": "task attempt asked",
    "SetUpFinished": "exit_code output",
    "Sink": "with_text",
    "Source": "lines",
    "StartRun": "skipped_gates skip_reason started_by signature",
    "Statistics": "old cost_bounds comparisons",
    "Stopping": "detail by",
    "Stored": "version artifacts",
    "Task": (
        "stage role priority scope complexity depends_on after files signals choice changes job subject vouched "
        "needs_approval context_files ticket origins"
    ),
    "TaskCommand": "worker",
    "Timestamp": "proxy",
    "Upload": "proxy run with_text",
    "Usage": "input output cache_read cache_write cache_write_1h",
    "Voided": "detail",
    "Withdraw": "text",
    "WorkflowNode": "command timeout_s fresh_context max_iterations",
}
