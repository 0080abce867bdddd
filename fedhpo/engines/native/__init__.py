"""The compiled engine, for dense models on the CPU. `kernel/kernel.h` explains its layout."""
