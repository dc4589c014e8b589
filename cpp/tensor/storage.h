// What every owner of a tensor's memory starts with.
#ifndef CPP_TENSOR_STORAGE_H
#define CPP_TENSOR_STORAGE_H

struct nbk_storage {
  // Releases the memory. The storage itself, which came from malloc, is freed afterwards.
  void (*release)(struct nbk_storage *storage);
};

#endif  // CPP_TENSOR_STORAGE_H
