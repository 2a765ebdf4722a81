not_applicable: without a terminal it runs none of the repository's hooks, even when they are enabled
