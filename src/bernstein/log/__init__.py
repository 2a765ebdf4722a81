"""The audit log on disk. `audit/FORMAT.md` specifies the format.

Start with `store`, which finds or begins a repository's log. `writer` appends records and signs a checkpoint. `reader`
checks the records against signed checkpoints, and `chain` has its checks for each line. Large or erasable content goes
in `blobs`, and `bundle` exports one run as one file. `second_copy` restores a log that was removed from the checkout.
"""
