// Files that share inline functions must agree on the flags that change their bodies, because the
// linker keeps one body for all. POSENC_LINK_ONLY_WITH makes a program whose files disagree fail to
// link.
//
// It runs no instruction. It defines a symbol in a section group that is named after the setting.
// The linker keeps one copy of each group, so two settings define the symbol twice. The symbol's
// name is what the user reads.
#pragma once

// clang-format off
#if defined(__GNUC__) && defined(__ELF__)
#define POSENC_LINK_ONLY_WITH(setting, symbol)                                      \
  __asm__(".ifndef " setting "\n"                                                   \
          ".pushsection .rodata." setting ", \"aG\", %progbits, " setting ", comdat\n" \
          ".globl " symbol "\n"                                                     \
          ".hidden " symbol "\n"                                                    \
          symbol ":\n"                                                              \
          setting ": .byte 0\n"                                                     \
          ".popsection\n"                                                           \
          ".endif")
#else
#define POSENC_LINK_ONLY_WITH(setting, symbol) static_cast<void>(0)
#endif
// clang-format on
