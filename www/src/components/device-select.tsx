import type { DeviceChoice } from "../worker/language-model.js";
import { Select } from "./controls.js";

const DEVICE_CHOICES: DeviceChoice[] = ["auto", "cpu", "webgpu"];

/** Selects the device of a language model. */
export const DeviceSelect = (props: { value: DeviceChoice; onChange(device: DeviceChoice): void }) => (
  <Select label="Device" options={DEVICE_CHOICES} {...props} />
);
