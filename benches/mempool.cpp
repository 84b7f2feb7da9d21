// mempool N: decodes N transactions into strings and keeps the last 20,000 in a map. It does little but allocate.
#include <chrono>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

using Transaction = std::vector<std::string>;

static Transaction decode(unsigned long number) {
  Transaction fields;
  for (unsigned long field = 0; field < 6; field++) {
    fields.push_back(std::to_string(number * 2654435761 + field) + std::string(20 + (number + field * 37) % 200, 'x'));
  }
  return fields;
}

int main(int, char **words) {
  auto start = std::chrono::steady_clock::now();
  std::map<unsigned long, Transaction> pool;
  for (unsigned long number = 0, count = std::stoul(words[1]); number < count; number++) {
    pool[number * 7919 % 20000] = decode(number);
  }
  std::printf("took %f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
