mod derivative;
mod partition;
