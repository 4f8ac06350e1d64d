mod devices;
mod front;
mod house;
mod trace;
