"""Sharing the work of a probe among the processes of a DDP or FSDP2 job."""
