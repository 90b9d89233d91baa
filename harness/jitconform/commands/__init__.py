"""The subcommands of `jitconform`, one module each."""
