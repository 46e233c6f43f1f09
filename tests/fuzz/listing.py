"""Seeds for the reader of kernels as text."""

import sys
from pathlib import Path

START = """target cpu:x86-64
x = input 0 f16 24
w = constant f32 3 is 1 -0.5 inf
n = constant i32 100 at 8
y = output 0 f32 24
kernel # a comment
  from node
  %z = i32 const 0
  %i = i32 var 8
  %k = i32 var 3
  %at = i32 sum 1 %i 3 %k -1
  %q = i32 quotient %at 2
  %r = i32 modulo %q 5
  %in = bool lt %r %i
  %x = f32 load x 2 %at %in
  %w = f32 load w 0 %k
  %c = f32 cast %r via f16
  %b = u32 bitcast %c
  %v = f32 select %in %x %c
  %s = f32 var
"""
ENDS = {
    "reduce": "outer %i\ninner %k\nreduce max %s %v\nstore y 0 %at %s inner\n",
    "line": "line scatter select %i %k %r %v\nstore y 0 %i\n",
    "product": "product f32 %z %i %z %k %s %x %w image 1 8 3 window 1 1 1 0 0 window 1 1 1 0 0 weights at 0\n"
    "store y 0 %i %s\n",
}
for name, end in ENDS.items():
    Path(sys.argv[1], name).write_text(START + end)
