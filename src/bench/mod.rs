//! Load generators on the client: YCSB's workloads, and the other scenarios of the project's
//! benchmarks.

pub mod scenarios;
pub mod ycsb;
