//! The event loop runs a fleet for any driver.

use std::convert::Infallible;
use std::ops::ControlFlow;

use servesim_actors::protocol::{Conversation, Metric, Order};
use servesim_actors::request::Client;
use servesim_actors::trace_window::{Bounds, TraceWindow};
use servesim_actors::window_device::Layout;
use servesim_actors::world::{Driver, World};
use servesim_sim::SimTime;

use crate::support::{STEP, content, fleet, view};

/// One client that sends `left` requests with five output tokens, each when the previous one has ended.
struct OneClient {
    left: u64,
    until: SimTime,
}

impl Driver for OneClient {
    type Break = ();
    type Error = Infallible;

    fn due(&mut self, _: u8, world: &mut World) -> Result<(), Infallible> {
        if let Some(index) = self.left.checked_sub(1) {
            self.left = index;
            let order = Order {
                index,
                view: view(10, 5),
                output_tokens: 5,
                content: content(&[], index),
                declares_max_tokens: false,
                ignores_eos: true,
                accepted: None,
            };
            world.start(Conversation::single(order));
        }
        Ok(())
    }

    fn advance(&mut self, next: SimTime, _: &mut World) -> Result<ControlFlow<()>, Infallible> {
        Ok(if next > self.until { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn check(&mut self, _: &mut World) -> Result<(), Infallible> {
        Ok(())
    }
}

fn run(mut driver: OneClient) -> (World, ControlFlow<()>) {
    let window = TraceWindow::new(
        Layout { bands: 1, replicas: 2, window: None, period: None },
        servesim_actors::protocol::Bands::new([Vec::new()]),
        vec![Bounds::default()],
    );
    let mut world =
        World::new(&fleet(2), 1, vec![Client { closed_loop: true, ..Client::default() }], window, Vec::new());
    world.expect(0, SimTime::ZERO);
    let Ok(ending) = world.run(&mut driver);
    (world, ending)
}

#[test]
fn the_world_runs_until_the_traffic_is_over() {
    let (mut world, ending) = run(OneClient { left: 3, until: SimTime::NEVER });
    assert!(ending.is_continue());
    assert_eq!((world.now(), world.window().flow().completed), (SimTime::ZERO + STEP * 15, 3));
    let first_tokens = world.trace_events().iter().filter(|event| event.metric == Metric::Ttft);
    assert_eq!(first_tokens.map(|event| event.value).collect::<Vec<_>>(), [STEP.0; 3]);
    assert_eq!(world.drain(), 0);
}

#[test]
fn a_driver_can_stop_the_world() {
    let (world, ending) = run(OneClient { left: 3, until: SimTime::ZERO + STEP * 7 });
    assert!(ending.is_break());
    assert_eq!((world.window().flow().completed, world.requests_alive()), (1, 1));
}
