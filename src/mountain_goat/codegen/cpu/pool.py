"""A work-stealing thread pool, as native code.

A job's units are cut into chunks. Each thread works through its own share, which keeps the same
rows on the same core from kernel to kernel, and then steals from the others, so that nobody waits
for a thread that is asleep or has no core. The caller works too.

Threads start with the first job, spin briefly between jobs, and then sleep. The pool serves one
caller at a time: another finds it busy and does its own work.
"""

from mountain_goat.abi.step_table import POOL_THREADS, Slot
from mountain_goat.codegen.builder import Function, Index, Module, Value
from mountain_goat.codegen.frames import Frame
from mountain_goat.codegen.indices import least, most
from mountain_goat.codegen.llvm_types import I8, I32, I64, PTR
from mountain_goat.limits import THREADS

# Offsets of the pool's fields, in words, spaced to avoid false sharing.
# Moving a cache line between cores can take 250 ns, so a job reaches the workers in just one.
_STARTED, _JOINED, _STOPPING = 1, 2, 3
_GENERATION, _SLEEPERS, _KERNEL, _FRAME, _WORDS, _FIRST, _UNITS, _CHUNKS = range(16, 24)
_BUSY, _FINISHED = 32, 48
_MUTEX, _CONDITION = 64, 80
_HANDLES = 96
_SHARES, _SHARE_WORDS = _HANDLES + THREADS, 16
"""Two cache lines for each thread, starting with (end of its chunks << 32 | its next chunk)."""

_SPINS = 4096
_SPINS_PER_YIELD = 256
_SPINS_PER_POLL = 1 << 18
_CYCLES_PER_CHUNK = 1_500_000
"""A product packs its factor again for each chunk, so chunks must not be short."""
_MOST_CHUNKS_EACH = 4


def define_pool(module: Module) -> None:
    _define_help(module.function("pool.help", None, (PTR, I64)))
    _define_worker(module.function("pool.worker", PTR, (PTR,)))
    _define_share(module.function("pool.share", None, (PTR, PTR, PTR, I64, I64, I64)))
    _define_stop(module.function("mg.stop_pool", None, (PTR,)))


def _atomic_load(address: Value) -> Value:
    return address.code.emit(I64, f"load atomic i64, {address} seq_cst, align 8")


def _atomic_store(address: Value, value: Index) -> None:
    address.code.perform(f"store atomic {address.code.index(value)}, {address} release, align 8")


def _atomic_rmw(operation: str, address: Value, value: Index) -> Value:
    """Returns the old value."""
    operand = address.code.index(value)
    return address.code.emit(I64, f"atomicrmw {operation} {address}, {operand} seq_cst")


def _posix(code: Function, name: str, *arguments: Value) -> Value:
    return code.call(name, I32, *arguments)


def _pause(code: Function, spins: Value) -> None:
    if code.module.target.is_x86:
        code.invoke("llvm.x86.sse2.pause")
    with code.when((spins % _SPINS_PER_YIELD).equals(_SPINS_PER_YIELD - 1)):
        _posix(code, "sched_yield")


def _define_help(code: Function) -> None:
    """Run chunks until none is left. The job's fields are read only after claiming a chunk, since
    the job cannot end, and another begin, before that chunk is done."""
    pool, me = code.arguments
    threads = pool.at(POOL_THREADS).load()
    for turn in code.loop(0, threads):
        share = pool.at((me + turn) % threads * _SHARE_WORDS + _SHARES)
        with code.forever() as leave_if:
            with code.when(turn > 0):  # Only looking leaves the line with its owner.
                seen = _atomic_load(share)
                leave_if(seen & 0xFFFFFFFF >= seen >> 32)
            claimed = _atomic_rmw("add", share, 1)
            chunk = claimed & 0xFFFFFFFF
            leave_if(chunk >= claimed >> 32)
            frame = Frame(pool.at(_FRAME).load(PTR))
            first, units, chunks = (pool.at(word).load() for word in (_FIRST, _UNITS, _CHUNKS))
            scratch = frame.pointer(Slot.SCRATCH).at(me * frame[Slot.SCRATCH_BYTES], I8)
            begin, end = (first + units * (chunk + i) // chunks for i in (0, 1))
            words = pool.at(_WORDS).load(PTR)
            code.invoke(pool.at(_KERNEL).load(PTR), frame.address, words, begin, end, scratch)
            _atomic_rmw("add", pool.at(_FINISHED), 1)
    code.leave()


def _define_worker(code: Function) -> None:
    [pool] = code.arguments
    me = _atomic_rmw("add", pool.at(_JOINED), 1) + 1
    with code.forever() as stop_if:
        seen = _atomic_load(pool.at(_GENERATION))
        stop_if(_atomic_load(pool.at(_STOPPING)).differs(0))
        code.invoke("pool.help", pool, me)
        spins = code.variable(0)
        with code.forever() as leave_if:
            leave_if(_atomic_load(pool.at(_GENERATION)).differs(seen))
            _pause(code, spins.value)
            spins.value += 1
            with code.when(spins.value >= _SPINS):
                _posix(code, "pthread_mutex_lock", pool.at(_MUTEX))
                _atomic_rmw("add", pool.at(_SLEEPERS), 1)
                with code.when(_atomic_load(pool.at(_GENERATION)).equals(seen)):
                    _posix(code, "pthread_cond_wait", pool.at(_CONDITION), pool.at(_MUTEX))
                _atomic_rmw("sub", pool.at(_SLEEPERS), 1)
                _posix(code, "pthread_mutex_unlock", pool.at(_MUTEX))
    code.leave(code.constant(PTR, 0))


def _wake_workers(code: Function, pool: Value) -> None:
    _atomic_rmw("add", pool.at(_GENERATION), 1)
    with code.when(_atomic_load(pool.at(_SLEEPERS)) > 0):
        _posix(code, "pthread_mutex_lock", pool.at(_MUTEX))
        _posix(code, "pthread_cond_broadcast", pool.at(_CONDITION))
        _posix(code, "pthread_mutex_unlock", pool.at(_MUTEX))


def _define_share(code: Function) -> None:
    """Run a kernel on a range of its units, with the pool's help."""
    kernel, address, words, begin, stop, work = code.arguments
    frame, null, units = Frame(address), code.constant(PTR, 0), stop - begin
    pool = frame.pointer(Slot.POOL)

    def alone_if(condition: Value) -> None:
        with code.when(condition):
            code.invoke(kernel, address, words, begin, stop, frame.pointer(Slot.SCRATCH))
            code.leave()

    alone_if(frame[Slot.THREADS] < 2)
    alone_if(_atomic_rmw("xchg", pool.at(_BUSY), 1).differs(0))
    threads = frame[Slot.THREADS]
    with code.when(pool.at(_STARTED).load().equals(0)):
        pool.at(POOL_THREADS).store(threads)  # A fork leaves the child's pool all zeros.
        pool.at(_STARTED).store(1)
        _posix(code, "pthread_mutex_init", pool.at(_MUTEX), null)
        _posix(code, "pthread_cond_init", pool.at(_CONDITION), null)
        for _ in code.loop(1, threads):
            # A thread that cannot be started is no failure: the others take its share.
            started = pool.at(_STARTED).load()
            handle, worker = pool.at(started + _HANDLES), code.address_of("pool.worker")
            with code.when(_posix(code, "pthread_create", handle, null, worker, pool).equals(0)):
                pool.at(_STARTED).store(started + 1)

    each = least(most(work // (threads * _CYCLES_PER_CHUNK), 1), _MOST_CHUNKS_EACH)
    chunks = least(units, threads * each)
    job = {_KERNEL: kernel, _FRAME: address, _WORDS: words, _FIRST: begin, _UNITS: units}
    for word, value in {**job, _CHUNKS: chunks, _FINISHED: 0}.items():
        pool.at(word).store(value)
    for thread in code.loop(0, threads):
        first, end = (code.index(chunks * (thread + i) + threads - 1) // threads for i in (0, 1))
        _atomic_store(pool.at(thread * _SHARE_WORDS + _SHARES), end << 32 | first)
    _wake_workers(code, pool)
    code.invoke("pool.help", pool, 0)
    spins = code.variable(0)
    with code.forever() as leave_if:
        leave_if(_atomic_load(pool.at(_FINISHED)).equals(chunks))
        _pause(code, spins.value)
        spins.value += 1
        # An entry of a `tabulate` may never end, and only this thread can poll for Ctrl-C.
        with code.when((spins.value % _SPINS_PER_POLL).equals(0) & frame[Slot.OWNER].differs(0)):
            code.invoke("table.poll", address)
    _atomic_store(pool.at(_BUSY), 0)
    code.leave()


def _define_stop(code: Function) -> None:
    [pool] = code.arguments
    _atomic_store(pool.at(_STOPPING), 1)
    _wake_workers(code, pool)
    for thread in code.loop(1, pool.at(_STARTED).load()):
        _posix(code, "pthread_join", pool.at(thread + _HANDLES).load(), code.constant(PTR, 0))
    code.leave()
