//! The traits of a simulated actor. It owns its state, handles one typed message at a time, and reads no clock or file.

/// An actor that is *told* messages, which the [`Queue`](crate::Queue) delivers at a virtual time.
pub trait Actor {
    type Message;
    /// The actors that it may ask or tell while it handles a message.
    type Peers<'a>;

    fn handle(&mut self, message: Self::Message, peers: Self::Peers<'_>);
}

/// An actor that can be *asked* `Question`. The answer comes in the same instant, so asking is a direct call.
pub trait Ask<Question> {
    type Answer;

    fn ask(&mut self, question: Question) -> Self::Answer;
}
