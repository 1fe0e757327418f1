// Has RLtools train on its own compiled Pendulum.
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>

template <class T, class TI>
using ENVIRONMENT_FACTORY = rl_tools::rl::environments::Pendulum<
    rl_tools::rl::environments::pendulum::Specification<T, TI>>;
