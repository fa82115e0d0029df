// Counts made-up words in a hash table of BUCKETS chains.
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline))

struct entry { struct entry *next; unsigned hash, count; };
static struct entry *table[BUCKETS];

APART void spell(char *word) { sprintf(word, "word-%d", rand() % 20000); }

APART unsigned hash(const char *word) {
    unsigned sum = 2166136261;
    while (*word) sum = (sum ^ *word++) * 16777619;
    return sum;
}

APART struct entry *find(unsigned sum) {
    struct entry **link = &table[sum % BUCKETS];
    while (*link && (*link)->hash != sum) link = &(*link)->next;
    if (!*link) (*link = calloc(1, sizeof **link))->hash = sum;
    return *link;
}

int main(void) {
    char word[16];
    for (int i = 0; i < 1500000; i++) {
        spell(word);
        find(hash(word))->count++;
    }
}
