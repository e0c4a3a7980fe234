// A CPU build of torch has no device guard for CUDA, and most tensor methods ask for one.
#include <c10/core/impl/DeviceGuardImplInterface.h>

using NoOpGuard = c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA>;
C10_REGISTER_GUARD_IMPL(CUDA, NoOpGuard);
