//! Every test that drives a whole server, in one binary.

mod model;
mod rig;
