//! The actors that a scheduler asks and tells.

use crate::kv_pool::KvPool;
use crate::protocol::Context;
use crate::readback::DeviceReadback;

pub struct SchedulerPeers<'a> {
    pub pool: &'a mut KvPool,
    pub device: &'a mut DeviceReadback,
    pub context: &'a mut Context,
}
