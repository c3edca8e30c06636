"""The memory cap that every broker in this suite runs under."""

# Heap and stacks, as the kernel's data limit counts them. An allocation past it aborts the broker.
MEMORY_CAP = 64 << 20
CAPPED = ("prlimit", f"--data={MEMORY_CAP}", "--core=0")
