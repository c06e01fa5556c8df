// Runs a job's shares on torch's OpenMP threads.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <exception>

#include "core/job.h"

namespace ts::cpu {

// OpenMP's threads do not survive a fork, and a child that asked for them would wait for ever.
inline bool is_forked = false;
inline const int fork_watch = pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

template <class Share>
void run_shares(const Job& job, int threads, const Share& run_share) {
  if (threads == 1 || is_forked) {
    for (int thread = 0; thread < threads; ++thread) run_share(thread);
  } else {
    std::exception_ptr failure;  // one that left the parallel region would end the process
    // The team keeps torch's size even where some of it idles: resizing it costs more than the job.
#pragma omp parallel for schedule(static, 1) num_threads(job.threads)
    for (int thread = 0; thread < threads; ++thread) {
      try {
        run_share(thread);
      } catch (...) {
#pragma omp critical
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
  }
}

// Gives each thread a range of `count` pieces of work.
template <class Range>
void share_out(const Job& job, int64_t count, const Range& run_range) {
  const int threads = int(std::min<int64_t>(job.threads, count));
  const auto first = [&](int thread) {
    return count / threads * thread + std::min<int64_t>(thread, count % threads);
  };
  run_shares(job, threads, [&](int thread) { run_range(first(thread), first(thread + 1)); });
}

}  // namespace ts::cpu
