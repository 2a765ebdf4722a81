"""Git over the network. Each fetch and push needs a permit from the policy gate."""
