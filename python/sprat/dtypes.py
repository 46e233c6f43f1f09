"""tinygrad's names for the element types. Any call that takes a type also takes its name, or NumPy's type."""

bool = "bool"
int8, int16, int32, int64 = char, short, int, long = "int8", "int16", "int32", "int64"
uint8, uint16, uint32, uint64 = uchar, ushort, uint, ulong = "uint8", "uint16", "uint32", "uint64"
float16, float32, float64 = half, float, double = "float16", "float32", "float64"
bfloat16 = "bfloat16"
default_float, default_int = float32, int64
