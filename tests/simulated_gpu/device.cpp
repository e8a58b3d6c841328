// A "cuda" device for a machine that has none: host memory and CPU kernels, under CUDA's rules of
// placement, generators and capture. It must be loaded before torch, which looks for CUDA only once.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <cstring>
#include <map>
#include <set>

using namespace at;
using c10::IValue;
using c10::OperatorHandle;
using Values = std::vector<IValue>;

// Python reads and writes these.
extern "C" {
long sim_devices = 2, sim_kernels, sim_replayed, sim_syncs, sim_refuses_syncs, sim_bytes;
}

namespace {

// Devices and memory

thread_local DeviceIndex current = 0;
Device gpu(DeviceIndex index = -1) { return {kCUDA, index < 0 ? current : index}; }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  Device getDevice() const override { return gpu(); }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.index() < sim_devices, "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    current = gpu(device.index()).index();
  }
  Device exchangeDevice(Device device) const override {
    const Device before = gpu();
    setDevice(device);
    return before;
  }
  Stream getStream(Device device) const override {
    return Stream(Stream::DEFAULT, gpu(device.index()));
  }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
  void record(void**, const Stream&, const DeviceIndex, const c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  DeviceIndex deviceCount() const noexcept override { return sim_devices; }
};

struct Memory final : Allocator {
  static constexpr size_t header = 64, most_filled = 1 << 22;

  DataPtr allocate(size_t bytes) override {
    auto* block = static_cast<char*>(c10::alloc_cpu(header + bytes));
    // NaN or -1, since a GPU's memory is not zeroed either.
    std::memset(block + header, 0xff, std::min(bytes, most_filled));
    sim_bytes += *reinterpret_cast<long*>(block) = bytes;
    return {block + header, block, release, gpu()};
  }
  static void release(void* block) {
    sim_bytes -= *static_cast<long*>(block);
    c10::free_cpu(block);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
} memory;

const DispatchKeySet on_cpu(DispatchKey::CPU), on_gpu(DispatchKey::CUDA);

Tensor allocate(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<Layout>,
             std::optional<Device> device, std::optional<bool>, std::optional<MemoryFormat> format) {
  c10::DeviceGuard guard(gpu(device ? device->index() : -1));
  return at::detail::empty_generic(size, &memory, on_gpu, c10::dtype_or_default(dtype), format);
}

Tensor allocate_strided(IntArrayRef size, IntArrayRef stride, std::optional<ScalarType> dtype,
                     std::optional<Layout>, std::optional<Device> device, std::optional<bool>) {
  c10::DeviceGuard guard(gpu(device ? device->index() : -1));
  return at::detail::empty_strided_generic(size, stride, &memory, on_gpu,
                                           c10::dtype_or_default(dtype));
}

// The same memory as a CPU tensor, for a CPU kernel to work on.
Tensor host(const Tensor& tensor) {
  auto* kept = new Storage(tensor.storage());
  DataPtr data(kept->mutable_data(), kept, [](void* each) { delete static_cast<Storage*>(each); },
               kCPU);
  Storage storage({}, kept->nbytes(), std::move(data));
  auto result = at::detail::make_tensor<TensorImpl>(std::move(storage), on_cpu, tensor.dtype());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                      tensor.storage_offset());
  return result;
}

Tensor placed_on_gpu(const Tensor& tensor) {
  Tensor result = at::detail::empty_strided_generic(tensor.sizes(), tensor.strides(), &memory,
                                                    on_gpu, tensor.scalar_type());
  host(result).copy_(tensor);
  return result;
}

// Generators

// Like CUDA's, its state is a seed and an offset. Its numbers are not CUDA's.
struct Philox final : c10::GeneratorImpl {
  struct {
    uint64_t seed = c10::default_rng_seed_val, offset = 0;
  } state;
  bool is_in_capture_mode = false;

  explicit Philox(DeviceIndex index) : GeneratorImpl(gpu(index), on_gpu) {}
  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  void set_offset(uint64_t offset) override { state.offset = offset; }
  uint64_t get_offset() const override { return state.offset; }
  uint64_t current_seed() const override { return state.seed; }
  uint64_t seed() override { return state.seed; }
  void set_state(const c10::TensorImpl& given) override {
    at::detail::check_rng_state(given);
    TORCH_CHECK(given.numel() == sizeof state, "RNG state is wrong size");
    std::memcpy(&state, given.data(), sizeof state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto result = at::detail::empty_cpu({sizeof state}, kByte);
    std::memcpy(result.data_ptr(), &state, sizeof state);
    return result.getIntrusivePtr();
  }
  Philox* clone_impl() const override {
    auto* other = new Philox(device().index());
    other->state = state;
    return other;
  }
  // A CPU generator for one kernel.
  Generator next() {
    state.offset += 4;
    return at::detail::createCPUGenerator((state.seed * 1000003 + state.offset) *
                                              0x9E3779B97F4A7C15 >> 32);
  }
};

const Generator& default_generator(DeviceIndex index) {
  static auto* all = new std::vector{make_generator<Philox>(0), make_generator<Philox>(1)};
  return all->at(gpu(index).index());
}

// Graphs

struct Launch {
  OperatorHandle op;
  Values arguments, results;
};

// A capture runs its kernels to learn their shapes, and then undoes them, as if they had not run.
struct Graph {
  Device device = gpu();
  std::vector<Launch> launches;
  std::vector<std::pair<Generator, uint64_t>> generators_and_offsets;
  std::vector<std::pair<Tensor, Tensor>> written_and_before;
  bool is_invalid = false;

  bool has(const Generator& generator) const {
    return std::any_of(generators_and_offsets.begin(), generators_and_offsets.end(),
                       [&](const auto& each) { return each.first == generator; });
  }
};

auto& graphs = *new std::map<int64_t, Graph>;
Graph* capturing = nullptr;

void refuse_in_capture(const std::string& what) {
  if (capturing) capturing->is_invalid = true;
  TORCH_CHECK(!capturing, "CUDA error: operation not permitted when stream is capturing: ", what);
}

void wait_for_device(const std::string& what) {
  refuse_in_capture(what);
  TORCH_CHECK(!sim_refuses_syncs, "called a synchronizing CUDA operation: ", what);
  ++sim_syncs;
}

void register_generator(int64_t id, Generator generator) {
  if (!graphs[id].has(generator)) graphs[id].generators_and_offsets.emplace_back(generator, 0);
}

void begin_capture(int64_t id) {
  TORCH_CHECK(!capturing, "CUDA error: a capture is under way");
  register_generator(id, default_generator(-1));
  capturing = &graphs[id];
  capturing->device = gpu();
  for (auto& [generator, offset] : capturing->generators_and_offsets) {
    offset = generator.get_offset();
    generator.get<Philox>()->is_in_capture_mode = true;
  }
}

// As in torch, an invalid capture leaves its generators in capture mode.
void end_capture() {
  Graph& graph = *std::exchange(capturing, nullptr);
  for (auto& undo = graph.written_and_before; !undo.empty(); undo.pop_back())
    undo.back().first.copy_(undo.back().second);
  for (auto& [generator, offset] : graph.generators_and_offsets) {
    generator.set_offset(offset);
    generator.get<Philox>()->is_in_capture_mode = graph.is_invalid;
  }
  TORCH_CHECK(!graph.is_invalid,
              "CUDA error: operation failed due to a previous error during capture");
}

void free_graph(int64_t id) {
  if (capturing) capturing->is_invalid = true;
  graphs.erase(id);
}

// Kernels

template <class Function>
IValue map_tensors(const IValue& value, const Function& function) {
  if (value.isTensor()) return value.toTensor().defined() ? function(value.toTensor()) : value;
  if (!value.isList()) return value;
  auto list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, map_tensors(list.get(i), function));
  return list;
}

std::vector<Tensor> tensors_in(const Values& values) {
  std::vector<Tensor> found;
  for (auto& each : values)
    map_tensors(each, [&](const Tensor& tensor) { return found.emplace_back(tensor); });
  return found;
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

bool is_among(const OperatorHandle& op, std::initializer_list<std::string_view> names) {
  const std::string_view whole = op.schema().name();
  return std::count(names.begin(), names.end(), whole.substr(whole.rfind(':') + 1));
}

Values run_on_cpu(const OperatorHandle& op, Values arguments) {
  for (auto& each : arguments)
    if (each.isGenerator()) each = each.toGenerator().get<Philox>()->next();
  op.redispatchBoxed(on_cpu, &arguments);
  return arguments;
}

Device device_of(const Values& given) {
  for (auto& tensor : tensors_in(given))
    if (tensor.is_cuda()) return tensor.device();
  for (auto& each : given)
    if (each.isDevice()) return gpu(each.toDevice().index());
  return gpu();
}

Generator admit_generator(const IValue& given, Device device) {
  Generator generator = given.isNone() ? default_generator(device.index()) : given.toGenerator();
  TORCH_CHECK(generator.device().is_cuda(),
              "Expected a 'cuda' device type for generator but found 'cpu'");
  const bool is_in_capture_mode = generator.get<Philox>()->is_in_capture_mode;
  TORCH_CHECK(!capturing || is_in_capture_mode,
              "Attempt to increase offset for a CUDA generator not in capture mode.");
  TORCH_CHECK(capturing || !is_in_capture_mode,
              "Offset increment outside graph capture encountered unexpectedly.");
  return generator;
}

Tensor admit_tensor(const Tensor& tensor, const OperatorHandle& op, const c10::Argument& formal,
                    Device device) {
  const bool indexes = is_among(op, {"index", "_index_put_impl_"});
  const bool is_index = indexes && formal.name() == "indices", copies = is_among(op, {"copy_"});
  if (is_index && tensor.scalar_type() == kBool) wait_for_device("a boolean index");
  if (tensor.device() == device || (tensor.is_cuda() && copies)) {
    if (!is_written(formal)) return host(tensor);
    if (capturing) capturing->written_and_before.emplace_back(host(tensor), host(tensor).clone());
    // The kernel will resize an empty `out`, which borrowed memory would not allow.
    if (formal.is_out() && !tensor.numel()) return at::detail::empty_cpu({0}, tensor.scalar_type());
    return host(tensor);
  }
  if (tensor.is_cpu() && (copies || is_index)) {
    wait_for_device("a copy between host and device");
    return tensor;
  }
  const bool takes_scalars = op.hasTag(Tag::pointwise) || indexes ||
      is_among(op, {"fill_", "masked_fill_", "index_fill_", "floor_divide", "where"});
  TORCH_CHECK(tensor.is_cpu() && tensor.dim() == 0 && takes_scalars && !is_written(formal),
              "Expected all tensors to be on the same device, but found ", device, " and ",
              tensor.device(), " (", op.schema().name(), ", ", formal.name(), ")");
  // A graph keeps the value that a CPU scalar had at capture.
  return capturing && !tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor.clone() : tensor;
}

size_t place_of_alias(const std::vector<c10::Argument>& formals, const c10::Argument& returned) {
  return std::find_if(formals.begin(), formals.end(), [&](const auto& each) {
    return each.alias_info() && each.alias_info()->beforeSets() == returned.alias_info()->beforeSets();
  }) - formals.begin();
}

const DispatchKeySet above_kernels =
    c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::python_ks;

void launch(const OperatorHandle& op, torch::jit::Stack* stack) {
  c10::impl::ExcludeDispatchKeyGuard guard(above_kernels);
  const auto &formals = op.schema().arguments(), &returns = op.schema().returns();
  const bool is_view = returns.size() == 1 && returns[0].alias_info() && !is_written(returns[0]);
  if (is_view || is_among(op, {"set_", "resize_", "is_set_to"}))
    return op.redispatchBoxed(on_cpu, stack);

  const Values given(stack->end() - formals.size(), stack->end());
  torch::jit::drop(*stack, formals.size());
  const Device device = device_of(given);
  if (capturing && device != capturing->device) refuse_in_capture("a kernel on another device");
  if (is_among(op, {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2",
                    "unique_dim", "unique_consecutive", "bincount", "repeat_interleave"}))
    wait_for_device(op.schema().name());

  Values arguments;
  for (size_t i = 0; i < given.size(); ++i) {
    const auto admit = [&](const Tensor& each) { return admit_tensor(each, op, formals[i], device); };
    if (formals[i].name() == "generator") arguments.push_back(admit_generator(given[i], device));
    else if (given[i].isDevice()) arguments.push_back(Device(kCPU));
    else arguments.push_back(map_tensors(given[i], admit));
  }
  ++sim_kernels;
  const Values results = run_on_cpu(op, arguments);

  c10::DeviceGuard on_device(device);
  Values placed;
  for (size_t r = 0; r < results.size(); ++r) {
    if (!is_written(returns[r])) {
      stack->push_back(map_tensors(results[r], placed_on_gpu));
      placed.push_back(map_tensors(stack->back(), host));
      continue;
    }
    const size_t i = place_of_alias(formals, returns[r]);
    const Tensor &out = given[i].toTensor(), &made = results[r].toTensor();
    if (out.sizes() != made.sizes()) arguments[i] = host(out.resize_(made.sizes())).copy_(made);
    stack->push_back(out);
    placed.emplace_back();
  }
  if (capturing) capturing->launches.push_back({op, arguments, placed});
}

void replay(int64_t id) {
  c10::impl::ExcludeDispatchKeyGuard guard(above_kernels);
  sim_replayed += graphs.at(id).launches.size();
  for (auto& each : graphs.at(id).launches) {
    const Values results = run_on_cpu(each.op, each.arguments);
    for (size_t r = 0; r < results.size(); ++r) {
      const auto targets = tensors_in({each.results[r]});
      if (targets.empty()) continue;
      const auto made = tensors_in({results[r]});
      for (size_t i = 0; i < targets.size(); ++i) targets[i].copy_(made[i]);
    }
  }
}

// Called after torch's import, so that it also overrides the kernels of a CUDA build.
void install() {
  c10::impl::DeviceGuardImplRegistrar(kCUDA, new Guard);
  c10::SetAllocator(kCUDA, &memory, /*priority=*/9);
  auto* aten = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, 0);
  aten->impl("empty.memory_format", allocate);
  aten->impl("empty_strided", allocate_strided);
  // These choose among kernels by the device.
  const std::set<std::string> whole{"aten::copy_", "aten::convolution", "aten::convolution_backward"};
  auto& dispatcher = c10::Dispatcher::singleton();
  for (auto& each : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(each);
    const std::string name = c10::toString(each);
    if (!op || !name.starts_with("aten::")) continue;
    if (name == "aten::empty.memory_format" || name == "aten::empty_strided") continue;
    if (op->hasKernelForDispatchKey(DispatchKey::CPU) || whole.count(name))
      aten->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&launch>());
  }
}

}  // namespace

extern "C" int sim_exchange_device(int index) {
  return index < 0 ? current : std::exchange(current, index);
}

TORCH_LIBRARY(simulated_gpu, library) {
  library.def("install", install);
  library.def("default_generator", [](int64_t index) { return default_generator(index); });
  library.def("wait_for_device", wait_for_device);
  library.def("register_generator", register_generator);
  library.def("begin_capture", begin_capture);
  library.def("end_capture", end_capture);
  library.def("replay", replay);
  library.def("free_graph", free_graph);
  library.def("count_graphs", [] { return static_cast<int64_t>(graphs.size()); });
  // A Triton kernel, whose CPU side is in interpreter.py.
  library.def("triton(int launch, Tensor(a!)[] tensors) -> ()");
  library.impl("triton", DispatchKey::CUDA, torch::CppFunction::makeFromBoxedFunction<&launch>());
}

namespace at {
struct CUDAHooks final : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return sim_devices > 0; }
  bool hasCUDA() const override { return sim_devices > 0; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return sim_devices; }
  DeviceIndex getCurrentDevice() const override { return current; }
  Allocator* getCUDADeviceAllocator() const override { return &memory; }
  const Generator& getDefaultGenerator(DeviceIndex index) const override {
    return default_generator(index);
  }
  Generator getNewGenerator(DeviceIndex index) const override {
    return make_generator<Philox>(index);
  }
};
C10_REGISTER_CLASS_WITH_PRIORITY(CUDAHooksRegistry, CUDAHooks, c10::REGISTRY_PREFERRED, CUDAHooks);
}  // namespace at
