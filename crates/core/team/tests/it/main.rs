use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anabranch_team::{Subnormals, Team};

fn runs_each_task_once(team: &Team, tasks: usize) -> bool {
    let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    team.run(tasks, |task| _ = counts[task].fetch_add(1, SeqCst));
    counts.iter().all(|count| count.load(SeqCst) == 1)
}

/// Whether a worker ever takes a task. It may take several calls, since the team backs off.
fn has_a_live_worker(team: &Team) -> bool {
    let (caller, helped, start) = (thread::current().id(), AtomicUsize::new(0), Instant::now());
    while helped.load(SeqCst) == 0 && start.elapsed() < Duration::from_secs(60) {
        team.run(2, |_| {
            helped.fetch_add(usize::from(thread::current().id() != caller), SeqCst);
            thread::sleep(Duration::from_millis(2));
        });
    }
    helped.load(SeqCst) > 0
}

#[test]
fn every_task_runs_once() {
    for threads in [0, 1, 2, 5] {
        let team = Team::new(threads);
        assert!((0..3000).all(|round| runs_each_task_once(&team, round % 23)));
    }
}

#[test]
fn parked_workers_wake() {
    let team = Team::new(2);
    assert!(has_a_live_worker(&team));
    thread::sleep(Duration::from_millis(20));
    assert!(has_a_live_worker(&team));
}

#[test]
fn nested_and_concurrent_calls_finish() {
    let team = Team::new(3);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                (0..300).for_each(|_| team.run(4, |_| assert!(runs_each_task_once(&team, 5))))
            });
        }
    });
}

#[test]
fn a_panic_reaches_the_caller_and_the_team_survives() {
    let team = Team::new(2);
    for bad in 0..8 {
        let outcome = catch_unwind(AssertUnwindSafe(|| team.run(8, |task| assert_ne!(task, bad))));
        assert!(outcome.is_err());
        assert!(runs_each_task_once(&team, 3));
    }
    assert!(has_a_live_worker(&team));
}

#[test]
fn workers_treat_subnormals_as_the_caller_does() {
    let team = Team::new(2);
    for mode in [Subnormals::Flushed, Subnormals::Kept] {
        mode.during(|| {
            team.run(16, |_| {
                let halved = std::hint::black_box(f32::MIN_POSITIVE) * 0.5;
                assert_eq!(
                    std::hint::black_box(halved).to_bits() == 0,
                    mode == Subnormals::Flushed
                );
                thread::sleep(Duration::from_millis(1));
            });
        });
        assert_eq!(Subnormals::current(), Subnormals::Kept);
    }
}

#[cfg(unix)]
#[test]
#[allow(unsafe_code)]
fn a_forked_child_gets_its_own_workers() {
    let team = Team::new(2);
    assert!(has_a_live_worker(&team));
    let mut status = -1;
    // SAFETY: the child uses only the team, and leaves without running anything of the parent's.
    unsafe {
        match libc::fork() {
            0 => {
                libc::_exit(i32::from(!(runs_each_task_once(&team, 9) && has_a_live_worker(&team))))
            }
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    assert_eq!(status, 0);
}
