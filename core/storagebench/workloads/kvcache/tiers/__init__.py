"""What carries a policy's operations out: real memory and storage, or a virtual clock."""
