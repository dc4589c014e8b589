#include <criterion/criterion.h>
#include <nibkern.h>

#include <cstdlib>
#include <utility>

namespace {

int live = 0;

void *allocate(void *, nbk_device, uint64_t bytes, void *) {
  ++live;
  return std::malloc(bytes);
}

void release(void *, nbk_device, void *data, uint64_t, void *) {
  --live;
  std::free(data);
}

nbk::tensor make_scalar() {
  const nbk_allocator allocator = {sizeof allocator, 0, nullptr, allocate, release};
  const nbk_tensor_options options = {sizeof options, 0, nullptr, &allocator};
  nbk::tensor tensor;
  cr_assert_eq(nbk_tensor_create(tensor.put(), NBK_F32, nbk_cpu(), 0, nullptr, &options), NBK_OK);
  return tensor;
}

}  // namespace

Test(owner, releases_each_tensor_once) {
  {
    nbk::tensor first = make_scalar();
    const void *data = first->view.data;
    nbk::tensor second = make_scalar();
    second = std::move(first);
    cr_assert(live == 1 && second->view.data == data);
    nbk::tensor &same = second;
    second = std::move(same);
    const nbk::tensor third(nbk_tensor_move(second.get()));
    cr_assert(live == 1 && third->view.data == data && second->storage == nullptr);
  }
  cr_assert_eq(live, 0);
}
