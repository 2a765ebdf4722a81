// A pattern guides an agent that means no harm. It does not confine one: `t=terraform; $t apply` does not match.
// Keep the cloud's credentials and hosts out of the sandbox as well.

@id("no-terraform-apply")
@reason("only the deployment pipeline changes infrastructure; run `terraform plan` and report what it shows")
forbid (principal, action == Action::"use_tool", resource)
when {
  context.command like "*terraform apply*" || context.command like "*terraform destroy*" ||
  context.command like "*terraform -chdir* apply*" || context.command like "*terraform -chdir* destroy*"
};
