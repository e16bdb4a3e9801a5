"""One module a command. Each imports its heavy dependencies only when it is called."""
