// Runs a grid on one thread of the host: block after block, with a fiber for each GPU thread
// where threads wait for each other. A fault ends the launch with a message, not the process.

#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ucontext.h>

struct tex_index { unsigned x, y, z; };
using Entry = void (*)(void**);

constexpr int kMostThreads = 1024, kWarp = 32;
constexpr long kMostPolls = 1 << 25;
constexpr int kStackBytes = 1 << 20, kSharedBytes = 227 * 1024, kCanaryBytes = 1024;

extern "C" {
tex_index threadIdx, blockIdx, blockDim, gridDim;
alignas(1024) thread_local unsigned char tex_shared[kSharedBytes + kCanaryBytes];
}

namespace {

using Context = void* [5];
struct Fiber { Context context; bool started, finished; };
struct Meeting { int waiting; unsigned round; };

Fiber fibers[kMostThreads];
Context scheduler;
// Disjoint groups of one warp can meet at the same time, so a meeting goes by its lowest lane.
Meeting block_meeting, warp_meetings[kMostThreads];
unsigned long long offered[kMostThreads];
int thread_count, running;
bool progressed;
// Rounds of `while` loops since a thread of the block last ended.
long polls;
Entry entry;
void** arguments;
sigjmp_buf launch_start;
const char* fault;

[[noreturn]] void fail(const char* message) {
  fault = message;
  siglongjmp(launch_start, 1);
}

__attribute__((noinline)) void resume(Context context) { __builtin_longjmp(context, 1); }

// The built-in jump makes no system call, unlike swapcontext.
__attribute__((noinline)) void transfer(Context from, Context to) {
  if (!__builtin_setjmp(from)) resume(to);
}

void fiber_main() {
  for (;;) {
    entry(arguments);
    fibers[running].finished = progressed = true;
    polls = 0;
    transfer(fibers[running].context, scheduler);
  }
}

__attribute__((noinline)) void start_fiber(int thread) {
  static char* stacks[kMostThreads];
  static ucontext_t context;
  if (!stacks[thread]) stacks[thread] = (char*)malloc(kStackBytes);
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  fibers[thread].started = true;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void select_thread(int thread) {
  running = thread;
  threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y,
               thread / (blockDim.x * blockDim.y)};
}

// `expected` counts the threads to wait for, which become fewer where some may end instead.
template <class Count> void meet(Meeting& meeting, Count expected) {
  unsigned round = meeting.round;
  progressed = true;
  ++meeting.waiting;
  while (meeting.round == round) {
    if (meeting.waiting == expected()) meeting = {0, round + 1}, progressed = true;
    else transfer(fibers[running].context, scheduler);
  }
}

void run_fibers() {
  for (int thread = 0; thread < thread_count; ++thread) fibers[thread].finished = false;
  for (int left = thread_count; left;) {
    progressed = false;
    for (int thread = 0; thread < thread_count; ++thread) {
      if (fibers[thread].finished) continue;
      select_thread(thread);
      if (fibers[thread].started) transfer(scheduler, fibers[thread].context);
      else start_fiber(thread);
      left -= fibers[thread].finished;
    }
    if (!progressed) fail("divergent-barrier: some threads wait for others that never come");
  }
}

void run_block(int shared_bytes, bool cooperative) {
  if (shared_bytes) memset(tex_shared, 0xff, shared_bytes + kCanaryBytes);
  if (cooperative) run_fibers();
  for (int thread = 0; !cooperative && thread < thread_count; ++thread) {
    select_thread(thread);
    entry(arguments);
  }
  for (int n = 0; shared_bytes && n < kCanaryBytes; ++n)
    if (tex_shared[shared_bytes + n] != 0xff) fail("out-of-bounds: a write past shared memory");
}

void on_signal(int number) {
  fail(number == SIGFPE ? "arithmetic: a division by zero"
                        : "out-of-bounds: an access outside every allocation");
}

}  // namespace

extern "C" {

int tex_lane() { return running % kWarp; }

void tex_poll() {
  if (++polls > kMostPolls) fail("deadlock: a loop does not end, or waits for a later block");
  progressed = true;
  transfer(fibers[running].context, scheduler);
}

void __syncthreads() { meet(block_meeting, [] { return thread_count; }); }

void __syncwarp(unsigned mask) {
  int first = running - tex_lane(), lanes = thread_count - first;
  if (lanes < kWarp) mask &= (1u << lanes) - 1;
  if (!(mask >> tex_lane() & 1)) fail("divergent-barrier: a lane is missing from its own mask");
  meet(warp_meetings[first + __builtin_ctz(mask)], [=] {
    int alive = 0;
    for (int lane = 0; lane < kWarp; ++lane)
      alive += mask >> lane & 1 && !fibers[first + lane].finished;
    return alive;
  });
}

unsigned long long tex_exchange(unsigned mask, unsigned long long bits, int source_lane) {
  int source = running - tex_lane() + source_lane;
  offered[running] = bits;
  __syncwarp(mask);
  bool takes_part = source < thread_count && mask >> source_lane & 1 && !fibers[source].finished;
  bits = takes_part ? offered[source] : ~0ull;
  __syncwarp(mask);
  return bits;
}

// Kernels are compiled with sanitizers but linked without their library, so these are called.
void __ubsan_handle_out_of_bounds() { fail("out-of-bounds: an index past a local or shared array"); }
void __ubsan_handle_type_mismatch_v1() { fail("misaligned: an access off a multiple of its size"); }
void __ubsan_handle_add_overflow() { fail("arithmetic: a signed sum overflows"); }
void __ubsan_handle_sub_overflow() { fail("arithmetic: a signed difference overflows"); }
void __ubsan_handle_mul_overflow() { fail("arithmetic: a signed product overflows"); }
void __ubsan_handle_negate_overflow() { fail("arithmetic: a signed negation overflows"); }
void __ubsan_handle_divrem_overflow() { fail("arithmetic: an undefined division"); }
void __ubsan_handle_shift_out_of_bounds() { fail("arithmetic: an undefined shift"); }
void __ubsan_handle_float_cast_overflow() { fail("arithmetic: a float does not fit its integer"); }

// `shape` is the grid, then the block. The result is null, or "kind: message".
const char* tex_launch(Entry kernel, const unsigned* shape, int shared_bytes, void** given,
                       int cooperative) {
  gridDim = {shape[0], shape[1], shape[2]};
  blockDim = {shape[3], shape[4], shape[5]};
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  entry = kernel, arguments = given, fault = nullptr, polls = 0;

  constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE};
  struct sigaction ours = {}, theirs[3];
  ours.sa_handler = on_signal;
  for (int n = 0; n < 3; ++n) sigaction(kSignals[n], &ours, &theirs[n]);
  if (!sigsetjmp(launch_start, 1)) {
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
      for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
          run_block(shared_bytes, cooperative);
  } else {
    memset(fibers, 0, sizeof fibers);
    memset(warp_meetings, 0, sizeof warp_meetings);
    block_meeting = {};
  }
  for (int n = 0; n < 3; ++n) sigaction(kSignals[n], &theirs[n], nullptr);
  return fault;
}

}  // extern "C"
