"""The tools around the compiler. Each is imported only by the command that needs it."""
