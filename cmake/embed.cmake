# Script: writes the file INPUT as the C string SYMBOL into OUTPUT.
file(READ "${INPUT}" bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
file(WRITE "${OUTPUT}" "const char ${SYMBOL}[] = {${bytes}0};\n")
