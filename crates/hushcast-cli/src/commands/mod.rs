pub mod backup;
pub mod channel;
pub mod doctor;
pub mod invite;
pub mod peers;
pub mod report;
pub mod send;
pub mod up;
