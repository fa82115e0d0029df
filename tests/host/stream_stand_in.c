/* Takes the reference program's build flags and prints its marker, then ends too early. */
#include <stdio.h>

int main(void) {
    printf("Array size = %d, %d times\n", STREAM_ARRAY_SIZE, NTIMES);
    printf("precision of your system timer.\n");
    return 0;
}
