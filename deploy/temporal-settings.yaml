# Temporal's dynamic configuration. Stepwell needs neither setting; each makes a step quicker.
system.enableActivityEagerExecution:
  - value: true
history.transferProcessorMaxPollRPS:
  - value: 1000
