"""What the tests share: ways to run a kernel, an emulated GPU, and a disassembler."""
