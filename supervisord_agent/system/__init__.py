"""All that knows Linux: system calls, /proc, cgroups and systemd's notifications."""
