<layout type="horizontal" split="true">
  <item splitSize="560">
    <view class="vtkMRMLSliceNode" singletontag="BiometricNavScannerImage">
      <property name="viewlabel" action="default">MR image</property>
      <property name="viewgroup" action="default">7000</property>
      <property name="viewcolor" action="default">#9FB4C7</property>
      <property name="orientation" action="default">Axial</property>
    </view>
  </item>
  <item splitSize="440">
    <layout type="vertical" split="true">
      <item splitSize="550">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavBaselineCoverage">
          <property name="viewlabel" action="default">Baselines</property>
        </view>
      </item>
      <item splitSize="450">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavPosition">
          <property name="viewlabel" action="default">Position</property>
        </view>
      </item>
    </layout>
  </item>
</layout>
