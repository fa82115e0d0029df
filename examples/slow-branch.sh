#!/bin/sh
# Makes the git repository of docs/guide.md: a small C program, and a branch that slows it down.
set -eu
mkdir "${1:?usage: slow-branch.sh FOLDER}"
cd "$1"
git init -q -b main

commit() {
    git add -A
    GIT_AUTHOR_DATE=2025-01-01T12:00Z GIT_COMMITTER_DATE=2025-01-01T12:00Z \
        git -c user.name=example -c user.email=example@example.invalid -c commit.gpgsign=false \
        commit -q -m "$1"
}

edit() {
    sed "$1" tally.c > edited
    mv edited tally.c
}

echo 'CFLAGS = -O1 -g -fno-inline
tally: tally.c' > Makefile
cat > tally.c <<'EOF'
/* Counts the distinct numbers in a random stream. */
#include <stdio.h>
#include <stdlib.h>

#define BUCKETS 4096

struct entry { unsigned key, count; struct entry *next; };
static struct entry *table[BUCKETS];
static unsigned state = 1;

static unsigned draw(void) {
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    return state % 4000;
}

static struct entry *find(unsigned key) {
    struct entry *entry = table[key % BUCKETS];
    while (entry && entry->key != key) entry = entry->next;
    return entry;
}

int main(void) {
    unsigned distinct = 0;
    for (int i = 0; i < 4000000; i++) {
        unsigned key = draw();
        struct entry *entry = find(key);
        if (!entry) {
            entry = calloc(1, sizeof *entry);
            *entry = (struct entry){key, 0, table[key % BUCKETS]};
            table[key % BUCKETS] = entry;
            distinct++;
        }
        entry->count++;
    }
    printf("%u\n", distinct);
    return 0;
}
EOF
commit "Count distinct numbers"

git switch -q -c tidy
edit 's/static unsigned state/static uint32_t state/'
commit "Give the state a fixed width"
edit 's/<stdio.h>/<stdint.h>\n#include <stdio.h>/'
commit "Include stdint.h"
edit 's/BUCKETS 4096/BUCKETS 256/'
commit "Use less memory"
edit 's/%u\\n/%u distinct\\n/'
commit "Say what the number is"
edit 's/^            \*entry = /            if (!entry) return 1;\n&/'
commit "Stop when memory runs out"
echo tally > .gitignore
commit "Ignore the program"
