// Included before each of libzdnn's sources. STFLE lists the machine's facilities, and cannot be
// trapped, so this makes the assembler follow it with a store that lists the NNPA: bit 165.
__asm__(
    ".macro stfle list\n"
    "  .insn s,0xb2b00000,\\list\n"
    "  mvi 20+\\list,4\n"
    ".endm");
